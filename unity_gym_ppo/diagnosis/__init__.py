"""Why a run may not learn: what its game reports, and what its policy does."""
