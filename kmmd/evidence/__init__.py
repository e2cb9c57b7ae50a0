"""Evidence of what features still tell about a nuisance: tests, probes, audits and pages."""
