"""Pictures of a MuJoCo simulation, from GL contexts that are made once and kept."""

import copy
from typing import Any

import mujoco
import numpy as np

from worldmodel.errors import unknown
from worldmodel.system import gl


class Camera:
    """`fast` leaves out shadows, reflections and multisampling; otherwise the pixels are
    exactly those of dm_control's `physics.render`. No GL is loaded before the first picture.
    """

    def __init__(self, model: Any, data: Any, which: int | str | None, fast: bool) -> None:
        self._model, self._data, self._fast = model, data, fast
        self.view = mujoco.MjvCamera()
        mujoco.mjv_defaultFreeCamera(model, self.view)
        if which is not None:
            names = [model.camera(index).name for index in range(model.ncam)]
            if which not in names and which not in range(model.ncam):
                raise unknown("env.camera", str(which), names)
            self.view.type = mujoco.mjtCamera.mjCAMERA_FIXED
            self.view.fixedcamid = model.camera(which).id
        self._options = mujoco.MjvOption()
        # As in dm_control, whose rays would otherwise cover the picture.
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._canvases: dict[int, tuple[Any, Any, Any]] = {}

    def render(self, size: int) -> np.ndarray:
        if size not in self._canvases:
            self._canvases[size] = self._make_canvas(size)
        gl_context, context, scene = self._canvases[size]
        gl_context.make_current()
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, self._data, self._options, None, self.view, everything, scene
        )
        viewport = mujoco.MjrRect(0, 0, size, size)
        pixels = np.empty((size, size, 3), np.uint8)
        mujoco.mjr_render(viewport, scene, context)
        mujoco.mjr_readPixels(pixels, None, viewport, context)
        return pixels[::-1].copy()  # GL's first row is the bottom one

    def refresh_terrain(self) -> None:
        """Show height fields that the task has redrawn."""
        for field in range(self._model.nhfield):
            for gl_context, context, _ in self._canvases.values():
                gl_context.make_current()
                mujoco.mjr_uploadHField(self._model, context, field)

    def close(self) -> None:
        for gl_context, context, _ in self._canvases.values():
            gl_context.make_current()
            context.free()
            gl_context.free()
        self._canvases.clear()

    def _make_canvas(self, size: int) -> tuple[Any, Any, Any]:
        model = copy.copy(self._model)  # the buffers take their sizes from a model
        frame = model.vis.global_
        scene = mujoco.MjvScene(model, maxgeom=1000 + 4 * (model.ngeom + model.nsite))
        if self._fast:  # coarser meshes or no sky would be quicker still, but change what is seen
            frame.offwidth = frame.offheight = size
            model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
            scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False
            scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        else:
            frame.offwidth, frame.offheight = max(size, frame.offwidth), max(size, frame.offheight)
        gl_context = gl.create_context(max(frame.offwidth, frame.offheight))
        gl_context.make_current()
        context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
        return gl_context, context, scene
