"""The frame around a job, its progress, and the summary of a run."""
