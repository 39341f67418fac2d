"""Make up two weeks of support tickets: `python docs/make_tickets.py` writes week1.parquet and week2.parquet.

In the second week, one topic has gone, one has grown and one is new. A few tickets are off topic. The embedding
stands in for that of a language model: random vectors for the topic and the words, and noise.
"""

import zlib

import numpy as np
import pandas as pd

# What each topic's tickets say, its weight in each week, and the share of them that come from the pro plan.
TOPICS = {
    "login": ("I forgot my password|The password reset link expired|My login is rejected|My account is locked",
              "so I cannot log in|and the reset email never arrives|and no login code works", (9, 9), 0.1),
    "billing": ("I was charged twice|My card was charged too much|There is a duplicate payment|A payment failed",
                "so I want a refund|and my card shows no refund|so refund the payment", (7, 7), 0.2),
    "api": ("The API returns a timeout|Our API token hits the rate limit|The webhook endpoint fails|API calls are slow",
            "on most requests|and requests get throttled|so our API client retries", (5, 5), 0.8),
    "delivery": ("My parcel is late|The courier lost my parcel|The delivery went to another address",
                 "and tracking shows nothing|so the delivery is overdue|and the courier gave no tracking", (3, 8), 0.2),
    "export": ("The CSV export is empty|The spreadsheet download stops|An export drops rows",
               "with columns missing|so the CSV file is useless|for a large spreadsheet", (4, 4), 0.5),
    "cancel": ("Cancel my subscription|Stop the yearly renewal|I want to end our subscription",
               "before the contract renews|and confirm the cancellation|as we are leaving", (4, 4), 0.2),
    "invoice": ("Send me the invoice|The invoice lacks our VAT number|I need a tax receipt",
                "for our accountant|with the VAT itemised|as a PDF invoice", (3, 3), 0.6),
    "coupon": ("The spring coupon is invalid|My discount voucher is refused|The promo coupon vanished",
               "at checkout|though the sale is on|so checkout has no discount", (3, 0), 0.1),
    "crash": ("The Android app crashes|The app freezes on my phone|The mobile app shows a blank screen",
              "since the update|after the latest update|at launch on Android", (0, 5), 0.2),
}  # fmt: skip
OPENINGS = ["", "", "Hello. ", "Hi there. ", "Good morning. ", "Urgent: ", "Sorry to bother you. ", "Second try: "]
ENDINGS = ["", "", " Thanks.", " Please help.", " Can you look into it?", " Any news?", " Best regards."]
OFF_TOPIC = ["Do you sell garden furniture?", "Who won the match last night?", "Is your office dog friendly?"]


def direction(words: list[str]) -> np.ndarray:
    vector = sum(np.random.default_rng(zlib.crc32(word.encode())).normal(size=96) for word in words)
    return vector / np.linalg.norm(vector)


def embed(text: str, topic: str, rng: np.random.Generator) -> np.ndarray:
    vector = direction([topic]) + 0.6 * direction(text.lower().split()) + rng.normal(0, 0.14, 96)
    return (vector / np.linalg.norm(vector)).astype(np.float32)


def tickets(week: int, count: int = 2000) -> pd.DataFrame:
    rng = np.random.default_rng(week)
    weights = np.array([topic[2][week - 1] for topic in TOPICS.values()])
    rows = []
    for topic in rng.choice(list(TOPICS), count, p=weights / weights.sum()):
        problems, details, _, pro = TOPICS[topic]
        body = f"{rng.choice(problems.split('|'))} {rng.choice(details.split('|'))}."
        rows.append((rng.choice(OPENINGS) + body + rng.choice(ENDINGS), "pro" if rng.random() < pro else "free", topic))
    rows[-len(OFF_TOPIC) :] = [(text, "free", None) for text in OFF_TOPIC]
    frame = pd.DataFrame(rows, columns=["text", "plan", "topic"])
    days = np.where(frame.topic == "crash", rng.uniform(5, 7, count), rng.uniform(0, 7, count)) + 7 * (week - 1)
    frame.insert(0, "id", [f"T{week}{row:04}" for row in range(count)])
    frame["time"] = (pd.Timestamp("2026-03-02") + pd.to_timedelta(days, "D")).floor("s")
    frame["embedding"] = [embed(text, topic or text, rng) for text, _, topic in rows]
    return frame


if __name__ == "__main__":
    for number in 1, 2:
        tickets(number).drop(columns="topic").to_parquet(f"week{number}.parquet")
