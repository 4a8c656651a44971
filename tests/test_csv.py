"""However a CSV was saved, the fit matches the clean one or the error names the cause."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from semimodels.exceptions import DataError
from tests.data import MODELS, frame, model

DATA = frame(200).round(4)
DATA.loc[[4, 9], "v"] = np.nan
PLAIN = DATA.to_csv(index=False)
WORDS = PLAIN.replace(",a,", ",north,")
SAME = {
    "byte order mark": "\ufeff" + PLAIN,
    "Windows line ends": PLAIN.replace("\n", "\r\n"),
    "blank lines": PLAIN.replace("\n", "\n\n"),
    "empty rows": PLAIN + ("," * (DATA.shape[1] - 1) + "\n") * 3,
    "all quoted": DATA.to_csv(index=False, quoting=1),
    "index column": DATA.to_csv(),
    "NA": DATA.to_csv(index=False, na_rep="NA"),
    "exponents": DATA.to_csv(index=False, float_format="%.6E"),
    "padded numbers": DATA.to_csv(index=False, float_format="%9.4f"),
}
REFUSED = {
    "semicolons": (DATA.to_csv(index=False, sep=";"), "wrong separator"),
    "tabs": (DATA.to_csv(index=False, sep="\t"), "wrong separator"),
    "title row": (
        "Report" + "," * (DATA.shape[1] - 1) + "\n" + PLAIN,
        "header may be further down",
    ),
    "padded header": (PLAIN.replace(",v,", ", v,", 1), "did you mean ' v'"),
    "decimal commas": (DATA.to_csv(index=False, decimal=","), "text, such as '.*,"),
    "Stata's missing": (DATA.to_csv(index=False, na_rep="."), r"text, such as '\.'"),
    "spreadsheet error": (DATA.to_csv(index=False, na_rep="#DIV/0!"), "such as '#DIV/0!'"),
    "repeated header": (PLAIN + PLAIN, "text, such as"),
    "typographic minus": (PLAIN.replace("-", "\N{MINUS SIGN}"), "text, such as"),
    **{
        f"label {text!r}": (WORDS.replace(",north,", f",{text},", 1), "has both")
        for text in ("north.", "NORTH", "<b>north</b>", "**north**", "north\u200b", "'north'")
    },
    "padded label": (PLAIN.replace(",a,", ",a ,", 1), "has both"),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("variant", SAME)
def test_the_fit_matches(name, variant):
    res = model(name, pd.read_csv(io.BytesIO(SAME[variant].encode())), bw=0.3).fit()
    assert_allclose(res.params, model(name, DATA, bw=0.3).fit().params, rtol=1e-7)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("variant", REFUSED)
def test_the_cause_is_named(name, variant):
    text, message = REFUSED[variant]
    with pytest.raises(DataError, match=message + ("|two values" if name == "ratio" else "")):
        model(name, pd.read_csv(io.StringIO(text))).fit()
