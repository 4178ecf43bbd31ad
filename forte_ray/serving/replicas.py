"""Talking to other replicas, any of which may die."""

import asyncio
import logging
from typing import Any

from ray.exceptions import RayActorError
from ray.serve import exceptions
from ray.serve.handle import DeploymentHandle

from forte_ray.engine.cluster.faults import root_cause
from forte_ray.errors import InputError

WAIT_SECONDS = 60
_PAUSES = (0, 0.1, 0.3, 1, 3)


class Unavailable(Exception):
    """A deployment gave no answer. That should pass."""


async def ask(deployment: DeploymentHandle, method: str, *args: Any, seconds: float = WAIT_SECONDS) -> Any:
    """Call a deployment. No call changes anything, so one whose replica died is made again."""
    try:
        async with asyncio.timeout(seconds):
            for pause in _PAUSES:
                await asyncio.sleep(pause)
                response = getattr(deployment, method).remote(*args)
                try:
                    return await response
                except asyncio.CancelledError:
                    response.cancel()
                    raise
                except (RayActorError, exceptions.ReplicaUnavailableError):
                    continue
    except (TimeoutError, exceptions.DeploymentUnavailableError, exceptions.BackPressureError):
        pass
    except (InputError, OSError) as error:
        # A new replica can't get the model, which is no fault of the client.
        logging.getLogger("ray.serve").error(
            "%s can't answer: %s", deployment.deployment_name, root_cause(error)
        )
    raise Unavailable(f"{deployment.deployment_name} is not answering. Try again shortly.")
