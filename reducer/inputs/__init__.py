"""Makes up inputs that suit the way a model uses them."""
