"""The steps that every job on a user's own rows shares.

They are to read the rows (`reading`, `roles`), set test rows aside (`splitting`), fit an estimator
(`estimator`), hand back what was found (`result`), and save and load it (`folder`).
"""
