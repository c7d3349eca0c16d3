"""A thread's goal: an objective that starts turn after turn, until it is met or its budget is spent."""

from msgspec import UNSET, Struct
from msgspec.structs import replace

from senpid.protocol.envelope import now_ms
from senpid.server.errors import refusal
from senpid.server.params import GoalSet, GoalStatus


class Goal(Struct, frozen=True, rename="camel", kw_only=True):
    thread_id: str
    objective: str
    status: GoalStatus = "active"
    token_budget: int | None = None
    tokens_used: int = 0
    time_used_seconds: int = 0
    created_at: int
    updated_at: int

    def changed(self, **changes: object) -> "Goal":
        goal = replace(self, updated_at=now_ms() // 1000, **changes)
        spent = goal.token_budget is not None and goal.tokens_used >= goal.token_budget
        return replace(goal, status="budgetLimited") if spent and goal.status == "active" else goal

    def charged(self, tokens: int, seconds: int) -> "Goal":
        return self.changed(tokens_used=self.tokens_used + tokens, time_used_seconds=self.time_used_seconds + seconds)


def as_set(goal: Goal | None, params: GoalSet) -> Goal:
    objective = params.objective and params.objective.strip()
    if objective == "":
        raise refusal("goal objective must not be empty")
    if isinstance(params.token_budget, int) and params.token_budget <= 0:
        raise refusal("goal budgets must be positive when provided")
    if goal is None:
        if objective is None:
            raise refusal(f"cannot update goal for thread {params.thread_id}: no goal exists")
        now = now_ms() // 1000
        goal = Goal(thread_id=params.thread_id, objective=objective, created_at=now, updated_at=now)
    # As in Codex, a goal whose budget ran out is not relabelled as stopped for another reason.
    stays_limited = goal.status == "budgetLimited" and params.status in ("paused", "blocked")
    return goal.changed(
        objective=objective or goal.objective,
        status=goal.status if stays_limited else params.status or goal.status,
        token_budget=goal.token_budget if params.token_budget is UNSET else params.token_budget,
    )
