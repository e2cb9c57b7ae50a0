"""The sum `Σ_ij A_ij k(h_i, h_j)` and its gradient, compiled by XLA in memory linear in the rows.

`weights` makes `A`, `geometry` centres and rescales the rows, `tiles` does the exact pass,
`linear_time` the cheaper ones, and `objective` joins them into one differentiable function.
"""
