"""From the user's files to checked splits, and the preprocessing that a saved model keeps."""
