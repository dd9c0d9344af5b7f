"""The perturbation probe of Equation 5. `impact.probe` is the way in."""
