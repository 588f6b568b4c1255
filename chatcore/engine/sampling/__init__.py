"""Turns logits into tokens: filters, grammars, scores and drafts."""
