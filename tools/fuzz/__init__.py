"""Coverage-guided fuzzing of our parsers, with atheris; see docs/fuzzing.md.

Each of the `targets` is a function of bytes that raises if a promise is broken.
`mutation` edits the JSON inside an input, and `worker` runs one target.
"""
