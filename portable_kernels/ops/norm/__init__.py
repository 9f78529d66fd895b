"""RMS norm, layer norm and mean-variance normalisation."""
