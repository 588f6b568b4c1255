"""Turns a question and some documents into a plan, and the plan into an answer with its evidence."""
