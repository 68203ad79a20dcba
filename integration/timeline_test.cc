// `show --html`, in a real browser.
#include "integration/harness/harness.h"

#include <csignal>

namespace samerun {
namespace {

class Timeline : public testing::Test {
 protected:
  void RecordTangle(const std::string& rounds) const {
    space_.Write("payload", "card_4111111111111111");
    ASSERT_EQ(space_.Record(Guest("service", {"tangle", rounds}), "rec").signal, SIGABRT);
  }

  // The text of the page after it has loaded and `script` has run, with what that gave to `say`.
  std::string Browse(const std::string& script) const {
    space_.Write("driven.html", space_.Read("page.html") +
                                    "<script>const say = text => add(document.body, 'p', text);" +
                                    script + "; for (const s of [...document.scripts]) s.remove()" +
                                    "</script>");
    const Outcome outcome = space_.RunNatively(
        {"chromium", "--headless", "--no-sandbox", "--disable-gpu", "--user-data-dir=profile",
         "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom",
         "file://" + space_.Path("driven.html")},
        {.deadline = std::chrono::minutes(2)});
    EXPECT_TRUE(Succeeded(outcome));
    return outcome.out;
  }

  const Workspace space_;
};

TEST_F(Timeline, ThePageHoldsRacesButNoPayloadAndNeverReplacesTheRecording) {
  RecordTangle("10");
  ASSERT_TRUE(Succeeded(space_.Samerun({"show", "rec", "--html", "page.html"})));
  const std::string page = space_.Read("page.html");
  EXPECT_TRUE(Contains(page, "race on unguarded"));
  EXPECT_FALSE(Contains(page, "card_4111"));
  EXPECT_FALSE(Contains(page, "<b>x"));
  EXPECT_TRUE(Refused(space_.Samerun({"show", "rec", "--html", "rec"}), 125, "is a recording"));
  EXPECT_TRUE(Refused(space_.Samerun({"show", "rec", "--html", "absent/page"}), 125, "absent"));
}

TEST_F(Timeline, InABrowserAMillionPointsLeadToTheirStacks) {
  if (RunNatively(Shell("command -v chromium")).status != 0) GTEST_SKIP() << "chromium is missing";
  RecordTangle("130000");
  ASSERT_TRUE(Succeeded(space_.Samerun({"show", "rec", "--html", "page.html", "--no-races"})));
  const std::string text = Browse(R"(
    say('first: ' + $('detail').textContent);
    say('million: ' + (end > 1e6));
    const thread = threads.get(3);
    const run = thread.pauses.findLastIndex((_, i) => kindAfter(thread, i) === LOCK);
    view(thread.ends[run] - 10, 20);
    const box = canvas.getBoundingClientRect(), x = xOf(thread.ends[run] + 0.5), y = yOf(thread) + 10;
    say('pixel: ' + pen.getImageData(x, y, 1, 1).data);
    for (const type of ['pointerdown', 'pointerup']) {
      canvas.dispatchEvent(
          new PointerEvent(type, {clientX: box.left + x, clientY: box.top + y, bubbles: true}));
    })");
  EXPECT_TRUE(Contains(text, "first: thread 1 was killed by SIGABRT"));
  EXPECT_TRUE(Contains(text, "million: true"));
  EXPECT_TRUE(Contains(text, "pixel: 232,137,12,255"));
  EXPECT_TRUE(Contains(text, "held by thread 2 (&lt;/script&gt;&lt;b&gt;x)"));
  EXPECT_TRUE(Contains(text, " TakeContendedLock"));
}

}  // namespace
}  // namespace samerun
