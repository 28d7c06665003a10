import asyncio
import importlib.util

from benchmarks.web.serving import serve
from tests.browser import browser_page
from tests.web.serving import ROOT


def load_example():
    spec = importlib.util.spec_from_file_location("app", ROOT / "examples/screening_service/app.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


async def test_the_page_shows_progress_survives_a_reload_and_sends_one_email(tmp_path, capsys):
    example, release = load_example(), asyncio.Event()
    reviewer = example.reviewer

    def with_one_held(topic, pace):
        async def held(state, writer):
            writer({"reviewer": topic, "share": 0.5})
            await release.wait()
            return await reviewer(topic, pace)(state, writer)

        return held if topic == "experience" else reviewer(topic, pace)

    example.reviewer = with_one_held
    async with serve(example.create_app(tmp_path / "s.db", 0)) as client, browser_page() as page:
        await page.goto(str(client.base_url))
        await page.get_by_label("Name").fill("<b>Sample</b>")
        await page.get_by_text("Start screening").click()
        for is_reloaded in (False, True):
            if is_reloaded:
                await page.reload()
            await page.get_by_text("Found: python, asyncio, postgres").wait_for()
            await page.locator("#experience progress[value='0.5']").wait_for()
            assert await page.locator("#approve").is_hidden()
        release.set()
        await page.get_by_text("<b>Sample</b> scored 100").wait_for()
        await page.reload()
        await page.locator("#approve").dblclick()
        await page.get_by_text("The invitation has been sent").wait_for()

        await page.get_by_text("Screen another candidate").click()
        await page.get_by_text("Start screening").click()
        await page.locator("#reject").click()
        await page.get_by_text("Rejected.").wait_for()
        assert await page.locator("#error").text_content() == ""
    assert capsys.readouterr().out.splitlines() == [
        "Email to candidate@example.com: Invitation to interview",
        "Email to candidate@example.com: Thank you for applying",
    ]


async def test_a_tab_keeps_up_with_its_thread_and_says_what_happened(tmp_path, capsys):
    app = load_example().create_app(tmp_path / "s.db", 0)
    async with serve(app) as client, browser_page() as page:

        async def post(**body):
            return (await client.post("/threads/t/runs", json=body)).json()

        def apply(text):
            return post(input={"name": "Ann", "email": "ann@example.com", "resume_text": text})

        await apply("python, led")
        await page.goto(f"{client.base_url}?thread=t")
        await page.get_by_text("Ann scored 20").wait_for()
        assert await page.locator("#notice").is_hidden()

        await page.context.set_offline(True)
        await page.get_by_text("The connection to the server is lost").wait_for()
        assert await page.locator("#approve").is_disabled()
        await post(resume=False)
        await page.context.set_offline(False)
        await page.get_by_text("Rejected.").wait_for()
        assert await page.get_by_text("changed somewhere else").is_visible()
        assert await page.locator("#approve").is_hidden()
        assert await page.locator("#offline").is_hidden()

        values = (await apply("rust"))["values"]
        assert (values["score"], values["outcome"]) == (10, ""), "nothing is left of the first"
        await page.get_by_text("Ann scored 10").wait_for()
        assert await page.locator("#teamwork p").text_content() == "Found nothing"
        await page.locator("#approve").click()
        await page.get_by_text("The invitation has been sent").wait_for()
        assert await page.locator("#notice").is_hidden()
    assert len(capsys.readouterr().out.splitlines()) == 2, "one email for each application"
