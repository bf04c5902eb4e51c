"""Write the examples' simulated data into `data/` beside this file."""

from pathlib import Path

import numpy as np
import pandas as pd

START, DAYS, CUSTOMERS, OFFERS = pd.Timestamp("2025-01-01"), 240, 800, 30
TOPICS = np.array(["garden", "kitchen", "music", "sport", "travel"])

random = np.random.default_rng(0)


def moments(days: np.ndarray) -> pd.DatetimeIndex:
    return START + pd.to_timedelta((days * 86_400).astype(int), unit="s")


def orders_and_plans() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Customers order at their own pace until they leave. Most move to the free plan some weeks before."""
    leaves = random.exponential(300, CUSTOMERS)
    customer = np.repeat(np.arange(CUSTOMERS), random.poisson(random.gamma(3, 8, CUSTOMERS)))
    day = random.uniform(0, DAYS, len(customer))
    orders = pd.DataFrame({"customer": customer, "ordered_at": moments(day)})
    orders["amount"] = random.lognormal(3, 1, len(orders)).round(2)
    orders["basket"] = [
        "|".join(random.choice(TOPICS, size, replace=False)) for size in random.integers(1, 4, len(day))
    ]
    orders = orders[day < leaves[customer]].sort_values("ordered_at")
    downgrades = np.flatnonzero((leaves > 30) & (leaves < DAYS + 30) & (random.random(CUSTOMERS) < 0.7))
    plans = [
        pd.DataFrame({"customer": np.arange(CUSTOMERS), "plan": "paid", "since": START}),
        pd.DataFrame({"customer": downgrades, "plan": "free", "since": moments(leaves[downgrades] - 30)}),
    ]
    return orders.rename_axis("order_id").reset_index(), pd.concat(plans)


def impressions_and_offers() -> tuple[pd.DataFrame, pd.DataFrame]:
    """A click is likelier for a customer's favourite topic and for a larger discount."""
    offers = pd.DataFrame({"offer": [f"offer-{n}" for n in range(OFFERS)], "topic": np.resize(TOPICS, OFFERS)})
    offers["discount"] = random.choice([5, 10, 20, 40], OFFERS)
    shown = offers.sample(30_000, replace=True, random_state=random).reset_index(drop=True)
    shown["customer"] = random.integers(CUSTOMERS, size=len(shown))
    shown["shown_at"] = moments(np.sort(random.uniform(DAYS - 60, DAYS, len(shown))))
    shown["closed_at"] = shown["shown_at"] + pd.Timedelta(minutes=30)
    favourite = random.choice(TOPICS, CUSTOMERS)[shown["customer"]] == shown["topic"]
    shown["clicked"] = random.logistic(size=len(shown)) < -3 + 2.5 * favourite + shown["discount"] / 30
    return shown.rename_axis("impression").reset_index(), offers


def support_tables() -> dict[str, pd.DataFrame]:
    """A refund is likelier after a ticket about damage, and while the customer's depot delivers late."""
    customers = pd.DataFrame({"customer": np.arange(CUSTOMERS), "depot": random.integers(8, size=CUSTOMERS)})
    customers["channel"] = random.choice(["search", "friend", "advert"], CUSTOMERS)
    opened, client = random.uniform(0, DAYS, 12_000), random.integers(CUSTOMERS, size=12_000)
    subject = random.choice(["damage", "invoice", "question"], len(client))
    late = random.beta(1, 4, (8, DAYS // 20)).repeat(20, axis=1).round(3)
    depot, day = np.indices(late.shape).reshape(2, -1)
    reviewed, customer = random.integers(14, DAYS - 14, 6_000), random.integers(CUSTOMERS, size=6_000)
    days_before = reviewed[:, None] - opened[subject == "damage"]
    damaged = ((customer[:, None] == client[subject == "damage"]) & (days_before > 0) & (days_before < 14)).any(axis=1)
    risk = -4 + 3 * damaged + 8 * late[customers["depot"].to_numpy()[customer], reviewed]
    refunded = random.logistic(size=len(risk)) < risk
    return {
        "customers": customers,
        "tickets": pd.DataFrame({"client": client, "opened_at": moments(opened), "subject": subject}),
        "deliveries": pd.DataFrame({"depot": depot, "reported_at": moments(day + 0.9), "late_share": late.ravel()}),
        "refund_labels": pd.DataFrame(
            {"customer": customer, "reviewed_at": moments(reviewed), "refunded": refunded}
        ).drop_duplicates(["customer", "reviewed_at"]),
    }


def purchase_tables() -> dict[str, pd.DataFrame]:
    """Customers buy mostly within their favourite topic, and some products far more than others."""
    products = pd.DataFrame({"product": [f"product-{n}" for n in range(200)], "topic": np.resize(TOPICS, 200)})
    customer, day = random.integers(CUSTOMERS, size=4_000), random.uniform(0, DAYS, 4_000)
    customer = customer**2 // CUSTOMERS  # some buy far more often than others
    basket = np.arange(len(day)).repeat(random.integers(1, 6, len(day)))
    topic = np.where(random.random(len(basket)) < 0.8, customer[basket] % 5, random.integers(5, size=len(basket)))
    product = products["product"].to_numpy()[topic + 5 * (40 * random.random(len(basket)) ** 2).astype(int)]
    lines = pd.DataFrame({"customer": customer[basket], "bought_at": moments(day[basket]), "product": product})
    return {"purchases": lines.assign(units=random.integers(1, 5, len(lines))), "products": products}


def machine_tables() -> dict[str, pd.DataFrame]:
    """Machines fail more often if they vibrate, and if their service is overdue."""
    machines = pd.DataFrame({"machine": np.arange(300), "service_days": random.choice([20, 40, 80], 300)})
    weeks = DAYS // 7
    wear = random.normal(size=(300, weeks + 1))
    usual = {"vibration": 2.0, "pressure": 900.0, "temperature": 60.0, "speed": 1_500.0, "load": 2.0}
    machine, day, sensor = (
        random.integers(300, size=150_000),
        random.uniform(0, DAYS, 150_000),
        random.integers(5, size=150_000),
    )
    deviation = random.normal(size=len(day)) / 2 + wear[machine, (day // 7).astype(int)] * (sensor == 0)
    value = np.array(list(usual.values()))[sensor] * (1 + deviation / 10)
    readings = {
        "machine": machine,
        "read_at": moments(day),
        "sensor": np.array(list(usual))[sensor],
        "value": value.round(3),
    }
    serviced = np.sort(np.column_stack([np.zeros(300), random.uniform(0, DAYS, (300, 6)).round()]))
    inspected, week = (each.ravel() for each in np.indices((300, weeks - 1)))
    last = np.where(serviced[inspected] < 7 * (week[:, None] + 1), serviced[inspected], 0).max(axis=1)
    overdue = (7 * (week + 1) - last) / machines["service_days"].to_numpy()[inspected]
    failed = random.logistic(size=len(week)) < 1.2 * wear[inspected, week] + overdue.clip(max=4) - 3
    return {
        "machines": machines,
        "readings": pd.DataFrame(readings),
        "services": pd.DataFrame({"machine": np.arange(300).repeat(7), "serviced_on": moments(serviced.ravel())}),
        "inspections": pd.DataFrame(
            {"machine": inspected, "inspected_on": moments(7.0 * (week + 1)), "failed": failed}
        ),
    }


def service_tables() -> dict[str, pd.DataFrame]:
    """Subscribers leave sooner on the monthly plan, and if their sessions are short. Some never use the product."""
    started, keen, plan = (
        random.uniform(-300, DAYS, 1_500),
        random.normal(size=1_500),
        random.choice(["monthly", "annual"], 1_500),
    )
    ended = started + random.exponential(np.where(plan == "annual", 700, 200) * np.exp(keen))
    customer, day = random.integers(1_300, size=60_000), random.uniform(-130, DAYS, 60_000)
    usage = pd.DataFrame(
        {
            "customer": customer,
            "used_at": moments(day),
            "minutes": random.lognormal(3 + keen[customer] / 2, 0.4).round(),
        }
    )
    rows = {
        "customer": np.arange(1_500),
        "plan": plan,
        "started_at": moments(started),
        "ended_at": moments(ended.clip(max=DAYS)).where(ended < DAYS),
    }
    return {
        "service/usage": usage[(day > started[customer]) & (day < ended[customer])],
        "service/subscriptions": pd.DataFrame(rows),
    }


def messages() -> pd.DataFrame:
    """Some phrases make a message likely to be urgent."""
    calm = ["a question about my order", "thank you for the parcel", "please send the invoice", "it is not broken"]
    pressing = ["it is broken", "I was charged twice", "nothing has arrived", "the account is locked"]
    phrases, day = random.choice(calm * 3 + pressing, (6_000, 2)), random.uniform(0, DAYS, 6_000)
    body = [f"Hello, {one}, and {other}. Order {random.integers(10_000)}" for one, other in phrases]
    urgent = random.logistic(size=len(day)) < 3 * np.isin(phrases, pressing).sum(axis=1) - 3
    who = {
        "message": np.arange(len(day)),
        "customer": random.integers(CUSTOMERS, size=len(day)),
        "sent_at": moments(day),
    }
    return pd.DataFrame(who | {"body": body, "urgent": urgent})


if __name__ == "__main__":
    folder = Path(__file__).with_name("data")
    (folder / "service").mkdir(parents=True, exist_ok=True)
    names, frames = ["orders", "plans", "impressions", "offers"], [*orders_and_plans(), *impressions_and_offers()]
    tables = dict(zip(names, frames, strict=True)) | support_tables() | purchase_tables()
    for name, table in (tables | machine_tables() | {"messages": messages()} | service_tables()).items():
        table.to_csv(folder / f"{name}.csv", index=False)
