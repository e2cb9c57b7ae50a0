"""Evidence of what features still tell about a nuisance. Numbers only: `report` has the pages."""
