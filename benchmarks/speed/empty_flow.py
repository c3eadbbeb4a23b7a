"""Six tasks that do nothing."""

from prefect import flow, task


@task
def nothing() -> None:
    pass


@flow
def empty() -> None:
    for _ in range(6):
        nothing()


if __name__ == "__main__":
    empty()
