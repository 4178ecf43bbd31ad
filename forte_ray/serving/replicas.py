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


async def ask(deployment: Any, method: str, *args: Any, seconds: float = WAIT_SECONDS) -> Any:
    """Call a deployment's handle, or a backend in this process.

    No call changes anything, so one whose replica died is made again.
    """
    is_remote = isinstance(deployment, DeploymentHandle)
    name = deployment.deployment_name if is_remote else type(deployment).__name__
    try:
        async with asyncio.timeout(seconds):
            if not is_remote:
                return await getattr(deployment, method)(*args)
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
        logging.getLogger("ray.serve").error("%s can't answer: %s", name, root_cause(error))
    raise Unavailable(f"{name} is not answering. Try again shortly.")
