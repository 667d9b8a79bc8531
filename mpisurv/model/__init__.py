"""The fitted model: what a fit returns, its file and its predictions."""
