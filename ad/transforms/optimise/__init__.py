"""The passes between differentiation and lowering. `pipeline` gives their order.

They import neither `autodiff`, `tape` nor `remat`.
"""
