"""Asking a model, by the Chat Completions, Responses or Messages API.

`Model` in `model.py` is the way in. Each API has a module that holds only its wire format. All else is shared.
"""
