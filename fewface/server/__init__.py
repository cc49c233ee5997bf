"""The round loop and all that it does with updates. It never sees a face."""
