"""What is wrong with the data: labels, copies, and a test set unlike the training set. No torch."""
