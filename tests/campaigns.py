"""A simulated subscription business whose true risks are known, and a campaign in it."""

import numpy as np
import pandas as pd

from fmpipe.job import Job

START, DAY = pd.Timestamp("2024-01-01"), pd.Timedelta(days=1)
HAZARDS, HORIZON = {"risky": 0.03, "safe": 0.004}, 10
TRUE_RISK = {plan: 1 - (1 - hazard) ** HORIZON for plan, hazard in HAZARDS.items()}


class Business:
    """A treatment leaves `kept` of the hazard for ten days. People keep joining, so the risky never run out."""

    def __init__(self, seed=0, users=3_000, days=120, kept=0.1, risky=0.3):
        self.random, self.kept, self.today = np.random.default_rng(seed), kept, 0
        self.plan = np.where(self.random.random(users) < risky, "risky", "safe")
        self.since, self.ended = self.random.integers(-10, days, users), np.full(users, np.inf)
        self.treated_on, self.chosen = np.full(users, -99), []

    @property
    def present(self):
        return (self.since < self.today) & np.isinf(self.ended)

    def choose(self, users, is_control):
        self.chosen.append(
            pd.DataFrame({"user": users, "sent": START + self.today * DAY + DAY / 4, "control": is_control})
        )
        self.treated_on[users[~is_control]] = self.today

    def live_a_day(self):
        hazard = np.where(self.plan == "risky", *HAZARDS.values())
        hazard = hazard * np.where(self.today - self.treated_on < HORIZON, self.kept, 1)
        self.ended[self.present & (self.random.random(len(hazard)) < hazard)] = self.today
        self.today += 1

    def with_campaign(self, days=120, chance=0.2, controls=0.3, first=0):
        """Each day, a risky user who has not been chosen lately is chosen by `chance`."""
        last = np.full(len(self.plan), -99)
        for day in range(days):
            due = self.present & (self.plan == "risky") & (day - last > 2 * HORIZON) & (day >= first)
            users = np.flatnonzero(due & (self.random.random(len(due)) < chance))
            self.choose(users, self.random.random(len(users)) < controls)
            last[users] = day
            self.live_a_day()
        return self

    def job(self, folder, **sections):
        known = self.since < self.today
        members = pd.DataFrame(
            {"user": np.arange(len(known)), "plan": self.plan, "since": START + DAY * (self.since + 0.5)}
        )
        members["until"] = START + pd.to_timedelta(np.where(np.isinf(self.ended), np.nan, self.ended + 0.8), unit="D")
        members["region"] = np.where(members["user"] % 2, "north", "south")
        members[known].to_parquet(folder / "members.parquet")
        visits = pd.DataFrame({"user": np.tile(np.flatnonzero(self.since < 0)[:20], self.today)})
        visits.assign(at=START + DAY * (visits.index // 20 + 0.99)).to_parquet(folder / "visits.parquet")
        pd.concat(self.chosen).to_parquet(folder / "coupons.parquet")
        population = {"since": "since", "until": "until", "categorical": "plan", "fixed": True}
        keys = {
            "name": "campaign",
            "events": {"path": folder / "visits.parquet", "entity": "user", "time": "at"},
            "population": {"path": folder / "members.parquet", **population},
            "target": {"kind": "binary", "of": "population", "aggregate": "count(*) > 0", "horizon": f"{HORIZON} days"},
            "treatment": {"path": folder / "coupons.parquet", "time": "sent", "control": "control"},
            "model": {"name": "lightgbm"},
        }
        return Job.model_validate({name: own for name, own in (keys | sections).items() if own is not None})
