"""HTML and CSS to the text that a reader sees.

`tags` cuts a page into tags and text, `tree` nests them, `sheet` applies the style sheets, and `page` collects the
text that `style` says is visible.

The parsers are our own because the well-kept ones cannot be stopped halfway. selectolax builds a tree several times
faster, but takes 1.3 s and 550 MB on 35 KB of unclosed tags. tinycss2 takes 12 times as long to cut up a style sheet,
so it reads only colours and `:nth-child` formulas.
"""
