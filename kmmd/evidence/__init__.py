"""Evidence of what features still tell about a nuisance: the test, the audit, the certificate."""
