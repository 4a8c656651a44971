def markdown(frame, corner=""):
    """A frame of text as a Markdown table."""
    rows = [
        [corner, *frame.columns],
        ["---"] * (frame.shape[1] + 1),
        *frame.fillna("").itertuples(),
    ]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)
