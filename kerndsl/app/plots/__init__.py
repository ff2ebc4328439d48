"""Pictures of a fit, of a kernel and of its samples."""
