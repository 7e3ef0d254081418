"""From predictions to scores and batches."""
