"""The certificate: a bound on every attacker, for discrete codes."""
