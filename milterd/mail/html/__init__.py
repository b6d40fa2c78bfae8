"""HTML and CSS to the text that a reader sees.

turbohtml builds the tree and matches selectors. `looks` finds the elements that could hide text, with the rules that
`sheet` gives them. `style` works out how visible these leave the text, and `page` marks or removes it.
"""
