"""HTML and CSS to the text that a reader sees.

`tags` cuts a page into tags and text, `tree` nests them, `sheet` applies the style sheets, and `page` collects the
text that `style` says is visible.
"""
