"""What foldwise stores (runs, predictions, blends, the ledger), and where."""
