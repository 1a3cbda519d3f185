"""The product recommender: its tables, catalogue, model and evaluation."""
