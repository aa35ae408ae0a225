"""The page's plots, as Bokeh models. One file a kind of plot."""
