"""Files and folders. An upload, which takes three steps in Canvas, is one POST of `name` and base64 `content`."""

import base64
import mimetypes

from canvas_routes import Call, Refusal, Who, required, route, unauthorized, view, without
from canvas_store import Thing

MAX_FILE_BYTES = 32 << 20


def store_file(call: Call, name: str, content: bytes, folder: Thing | None) -> Thing:
    """Without a folder, it is the user's own."""
    if len(content) > MAX_FILE_BYTES:
        raise Refusal(400, f"a file holds at most {MAX_FILE_BYTES} bytes")
    file: Thing = {"display_name": name, "filename": name, "size": len(content), "user_id": call.user["id"]}
    file |= {"folder_id": folder and folder["id"], "course_id": folder and folder["course_id"]}
    file["content-type"] = mimetypes.guess_type(name)[0] or "application/octet-stream"
    file = call.store.add("file", file)
    # Apart, so that a listing does not read it.
    call.store.add("content", {"file_id": file["id"], "base64": base64.b64encode(content).decode()})
    return call.show("file", file)


@view("file")
def show_file(call: Call, file: Thing) -> Thing:
    return without(file, "course_id") | {"url": f"{call.base_url}/api/v1/files/{file['id']}/download"}


@route("POST users/self/files")
@route("POST folders/{folder}/files", Who.TEACHER)
@route("POST courses/{course}/files", Who.TEACHER)
def upload(call: Call) -> Thing:
    folder = call.path.get("folder")
    if "course" in call.path and not folder:
        folder = call.store.first("folder", course_id=call.path["course"]["id"])
    content = base64.b64decode(call.params["content"], validate=True)
    return store_file(call, required(call.params, "name"), content, folder)


@route("GET courses/{course}/files")
def list_course_files(call: Call) -> list[Thing]:
    return call.listing("file", course_id=call.path["course"]["id"])


@route("GET folders/{folder}/files")
def list_folder_files(call: Call) -> list[Thing]:
    return call.listing("file", folder_id=call.path["folder"]["id"])


@route("GET courses/{course}/folders")
def list_folders(call: Call) -> list[Thing]:
    folders = call.store.all("folder", course_id=call.path["course"]["id"])
    return [folder | {"files_count": len(call.store.all("file", folder_id=folder["id"]))} for folder in folders]


@route("GET files/{file}")
def get_file(call: Call) -> Thing:
    file = call.path["file"]
    if not (file["course_id"] or file["user_id"] == call.user["id"] or call.user["admin"] or was_submitted(call, file)):
        raise unauthorized()
    return call.show("file", file)


def was_submitted(call: Call, file: Thing) -> bool:
    """To a course that the caller teaches."""
    submissions = [each for each in call.store.all("submission") if file["id"] in each["attachments"]]
    return any(call.teaches(call.get("assignment", each["assignment_id"])["course_id"]) for each in submissions)


@route("GET files/{file}/download")
def download(call: Call) -> bytes:
    return base64.b64decode(call.store.all("content", file_id=get_file(call)["id"])[0]["base64"])
