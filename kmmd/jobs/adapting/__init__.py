"""Adapting a classifier to a domain that has no labels: the paper's section 3.1 on a user's rows.

`inputs` encodes the columns, `embedding` puts the domains into one space, and `matching` fits a
classifier there under the MMD penalty. `candidates` tries a few and chooses with no target label.
"""
