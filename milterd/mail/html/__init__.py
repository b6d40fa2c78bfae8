"""HTML and CSS to the text that a reader sees.

turbohtml builds the tree and matches selectors. `sheet` finds the rules for each element, `properties` reads their
values, `style` works out how visible these leave its text, and `page` collects the text.
"""
