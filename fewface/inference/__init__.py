"""Load a model, then embed, enrol, predict and export."""
