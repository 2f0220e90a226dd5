"""`scipy.stats`.

`univariate` has the public methods that all distributions of one variable share. What differs
between them is SciPy's own source, which `source` lets the tracer walk and `replacements` amends.
`multivariate` has three joint distributions, and `summaries` the statistics of samples.
"""
