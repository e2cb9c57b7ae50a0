"""Adapting a classifier to a domain that has no labels: the paper's section 3.1 on a user's rows.

`shift` asks what kind of shift there is. Where the classes themselves are unchanged, `source_model`
is kept. Otherwise `embedding` puts the domains into one space, and `matching` fits a classifier
there under the MMD penalty. `fitting` joins these steps.
"""
