#include "cluster/messages.h"
#include "oracle/failure.h"

namespace yoke {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::Pair;
using testing::VariantWith;
using namespace std::string_literals;

// No field has its default, and FieldsAre stops compiling when a struct gains one.
const Load kLoad{
    {"a folder", "config.json", "{\0}"s, true, "nvfp4", {{"a", {1.5F, 2}}, {"b", {}}}, "draft", "its config", "{}"},
    {3,
     {4, 9},
     {2, 4},
     {0.25, 3},
     {1, 2},
     {4, 5},
     ExpertPlacement::split,
     false,
     Peers::absent,
     DrafterKind::draft_model},
    {0, 1},
    {4, 5},
    "cpu",
    {{512, 7, 8, 1ULL << 40, {11, 12}, 13, 14}, true, 2, {5, 6}},
    true};
const Step kStep{{FreeSequence{2}, AssignPages{1, PagePool::window, 3, {9, 4}, true}},
                 {{5,
                   70,
                   {kPreviousSample, 8},
                   Output::logits,
                   {{{4, -1.5F}}, 2, 3, 4, 5, 6, 0.5F, 0.25F, UINT64_MAX},
                   {{{1, 2}, 1, {6}}},
                   true,
                   3,
                   1,
                   4,
                   9}},
                 {{5, 2}}};

const std::vector<HeadMessage> kHeadMessages = {kLoad,         Connect{{"", "\0\xFF"s}},
                                                kStep,         Step(),
                                                AskReport(),   Join{1, 2, Transport::tcp, 60, true, {"eth0"}, 5},
                                                Parcel{"abc"}, Measure{{4, 64}}};
const std::vector<RankMessage> kRankMessages = {
    Listening{"\0\xFF"s},
    Report{"cpu", "shm", 1ULL << 40, 2, 3},
    StepResult{{kNoToken, 7}, {-1.5F}, {{-2, {{7, -2}}}}, {"\0"s}, {8}, 0.5F, 2},
    Heartbeat(),
    Failure{"why", FaultKind::crash},
    Joined{{{1, {{"tcp"}}, {}, {2}}}, {"note"}},
    Measurements{{{1, 2}}, {0.5}}};

TEST(Wire, ALoadSurvives) {
  const auto load = std::get<Load>(decode_head_message(encode(HeadMessage(kLoad))));
  EXPECT_THAT(load, FieldsAre(FieldsAre("a folder", "config.json", "{\0}"s, true, "nvfp4", kLoad.model.magnitudes,
                                        "draft", "its config", "{}"),
                              FieldsAre(3, Range{4, 9}, Range{2, 4}, ElementsAre(0.25, 3), Range{1, 2}, Range{4, 5},
                                        ExpertPlacement::split, false, Peers::absent, DrafterKind::draft_model),
                              Range{0, 1}, Range{4, 5}, "cpu",
                              FieldsAre(FieldsAre(512, 7, 8, 1ULL << 40, ElementsAre(11, 12), 13, 14), true, 2,
                                        ElementsAre(5, 6)),
                              true));
}

TEST(Wire, AStepSurvives) {
  const auto step = std::get<Step>(decode_head_message(encode(HeadMessage(kStep))));
  const auto sampling = FieldsAre(ElementsAre(Pair(4, -1.5F)), 2, 3, 4, 5, 6, 0.5F, 0.25F, UINT64_MAX);
  EXPECT_THAT(
      step, FieldsAre(ElementsAre(VariantWith<FreeSequence>(FieldsAre(2)),
                                  VariantWith<AssignPages>(FieldsAre(1, PagePool::window, 3, ElementsAre(9, 4), true))),
                      ElementsAre(FieldsAre(5, 70, ElementsAre(kPreviousSample, 8), Output::logits, sampling,
                                            ElementsAre(FieldsAre(ElementsAre(1, 2), 1, ElementsAre(6))), true, 3, 1, 4,
                                            9, 0)),
                      ElementsAre(FieldsAre(5, 2)), ProgramPart::model, ElementsAre()));
}

TEST(Wire, TheOtherMessagesSurvive) {
  const auto again = [](size_t index) { return decode_rank_message(encode(kRankMessages[index])); };
  EXPECT_THAT(std::get<Connect>(decode_head_message(encode(kHeadMessages[1]))), FieldsAre(ElementsAre("", "\0\xFF"s)));
  EXPECT_TRUE(std::holds_alternative<AskReport>(decode_head_message(encode(kHeadMessages[4]))));
  EXPECT_THAT(std::get<Listening>(again(0)), FieldsAre("\0\xFF"s));
  EXPECT_THAT(std::get<Report>(again(1)), FieldsAre("cpu", "shm", 1ULL << 40, 2, 3, testing::_));
  EXPECT_THAT(std::get<StepResult>(again(2)), FieldsAre(ElementsAre(kNoToken, 7), ElementsAre(-1.5F),
                                                        ElementsAre(FieldsAre(-2, ElementsAre(Pair(7, -2)))),
                                                        ElementsAre("\0"s), ElementsAre(8), 0.5F, 2, ElementsAre()));
  EXPECT_TRUE(std::holds_alternative<Heartbeat>(again(3)));
  EXPECT_THAT(std::get<Failure>(again(4)), FieldsAre("why", FaultKind::crash));
  EXPECT_THAT(std::get<Join>(decode_head_message(encode(kHeadMessages[5]))),
              FieldsAre(1, 2, Transport::tcp, 60, true, ElementsAre("eth0"), 5));
}

TEST(Wire, TheBytesAreAsDocumented) {
  EXPECT_EQ(encode(RankMessage(Failure{"why", FaultKind::crash})),
            char{kControlProtocolVersion} + "\0\0\0\4\3\0\0\0\0\0\0\0why\1"s);
}

void on_every_message(
    const std::function<void(const std::string&, const std::function<void(std::string_view)>&)>& check) {
  for (const HeadMessage& message : kHeadMessages) check(encode(message), decode_head_message);
  for (const RankMessage& message : kRankMessages) check(encode(message), decode_rank_message);
}

TEST(Wire, EveryTruncationAndAnyExtraByteIsRefused) {
  on_every_message([](const std::string& bytes, const auto& decode) {
    for (size_t size = 0; size < bytes.size(); ++size)
      EXPECT_FAILURE(decode(bytes.substr(0, size)), "malformed") << size;
    EXPECT_FAILURE(decode(bytes + '\0'), "malformed");
  });
}

TEST(Wire, AnotherVersionAndAnUnknownKindAreRefused) {
  on_every_message([](const std::string& bytes, const auto& decode) {
    EXPECT_FAILURE(decode(char{99} + bytes.substr(1)), "speaks control protocol 99");
    EXPECT_FAILURE(decode(bytes.substr(0, 4) + char{99} + bytes.substr(5)), "malformed");
  });
}

// Any other exception, such as running out of memory on a false length, fails the test.
TEST(Wire, ADamagedByteDecodesOrIsRefused) {
  size_t refusals = 0;
  on_every_message([&](const std::string& bytes, const auto& decode) {
    for (size_t i = 0; i < bytes.size(); ++i) {
      try {
        decode(bytes.substr(0, i) + '\xFF' + bytes.substr(i + 1));
      } catch (const Error&) {
        ++refusals;
      }
    }
  });
  EXPECT_GT(refusals, 100);
}

}  // namespace
}  // namespace yoke
