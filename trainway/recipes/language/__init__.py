"""Language modelling, chat fine-tuning and text classification."""
