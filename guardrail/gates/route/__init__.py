"""The route gate: which tools does this request need?"""
