"""What is compared.

Each suite has `names(options)`, its cases; `run(names, options)`, which yields their results; and
`tables(results)`, the Markdown for its slots in the page's template.
"""
