"""`scipy.special`.

`inline` has the ufuncs of likelihoods, as formulas that vectorise. Every other ufunc takes its
value from SciPy's machine code. `derivatives` and `probabilities` are the tables of their rules,
`rules` has the ways to write one, and `expansions` the formulas that some rules differentiate.
`functions` has what is not a real ufunc.
"""
