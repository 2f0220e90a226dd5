"""Every overload against the function that it replaces, on calls that hypothesis draws.

`enrolment` says how an overload is enrolled, and `families/` does it. `strategies` has the values
of arguments, `drawing` makes a call of them, `comparing` judges it, and `running` repeats that.
`test_overloads.py` is the quick run, and `campaign.py` the long one.
"""
