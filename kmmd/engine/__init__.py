"""The sum `Σ_ij A_ij Π_v k_v(h_i, h_j)` and its gradient, in memory linear in the rows.

Tensors go in and tensors come out, in four stages. docs/architecture.md follows a batch through.

    rows      `comparisons` lays out a `Batch`, and `views` centres and rescales its features
    weights   `weights/` holds `A` as a few numbers for each row
    tiles     `methods/` adds up the pairs, the exact ones with `tiles`
    estimate  `estimate` joins the stages into one compiled, differentiable function
"""
