"""What is reported of each dataset. Summaries, tables, cubes and the command line all read it here."""

from jaxbasis.families.family import Family


def statistic_names(family: Family, *, selection: bool = False) -> list[str]:
    """The attributes of a `Fit`, or a `Selection`, that mean something for the family, beside `n` and `status`."""
    of_fit = not selection
    reported = {
        "edf": True,
        "rss": family.is_least_squares,
        "deviance": not family.is_location,
        "theta": "theta" in family.settings,
        "sigma": of_fit and family.is_location,
        "dispersion": of_fit and family.is_glm and family.has_dispersion,
        "r_squared": of_fit and (family.is_least_squares or family.is_glm),
        "aic": family.has_likelihood,
        "aicc": of_fit and family.has_likelihood,
        "bic": of_fit and family.has_likelihood,
    }
    return [name for name, applies in reported.items() if applies]
