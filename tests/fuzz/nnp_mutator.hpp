// Changes one field of a protobuf message, at any depth.
#pragma once

#include <google/protobuf/message.h>
#include <google/protobuf/reflection.h>

#include "mutation.hpp"

namespace nbla::fuzz {

class MessageMutator {
 public:
  using Message = google::protobuf::Message;
  using Field = google::protobuf::FieldDescriptor;

  MessageMutator(Message& root, Dice& dice) : dice_(dice) { gather(root); }

  // Mostly a field that is set, since a message has many more that mean nothing to it.
  void mutate() {
    Place place = dice_.pick(places_);
    const auto& type = *place.message->GetDescriptor();
    if (dice_.one_in(4)) place.field = type.field(dice_.below(type.field_count()));
    place.field->is_repeated() ? change_list(place) : change_single(place);
  }

 private:
  struct Place {
    Message* message;
    const Field* field;
  };

  void gather(Message& message) {
    const auto& access = *message.GetReflection();
    std::vector<const Field*> fields;
    access.ListFields(message, &fields);
    if (fields.empty() && message.GetDescriptor()->field_count() > 0)
      places_.push_back({&message, message.GetDescriptor()->field(0)});
    for (const Field* field : fields) {
      places_.push_back({&message, field});
      if (field->cpp_type() == Field::CPPTYPE_STRING && !field->is_repeated())
        texts_.push_back(access.GetString(message, field));
      if (field->cpp_type() != Field::CPPTYPE_MESSAGE) continue;
      if (!field->is_repeated()) gather(*access.MutableMessage(&message, field));
      for (int i = 0; field->is_repeated() && i < access.FieldSize(message, field); ++i)
        gather(*access.MutableRepeatedMessage(&message, field, i));
    }
  }

  bool changed(bool flag) { return !flag; }
  float changed(float number) { return static_cast<float>(dice_.changed(double{number})); }
  template <std::integral T>
  T changed(T number) {
    return static_cast<T>(dice_.changed(static_cast<int64_t>(number)));
  }
  // Names refer to each other, so most new texts are old ones.
  std::string changed(std::string text) {
    if (!dice_.one_in(3)) return dice_.pick(texts_);
    const size_t size = text.size();
    text.resize(size + 16);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    for (char& letter : text) letter &= 0x7f;  // Protobuf itself refuses what is not UTF-8.
    return text;
  }

  void change_single(Place place) {
    const auto [message, field] = place;
    const auto& access = *message->GetReflection();
    if (dice_.one_in(8)) return access.ClearField(message, field);
    switch (field->cpp_type()) {
      case Field::CPPTYPE_BOOL:
        return access.SetBool(message, field, changed(access.GetBool(*message, field)));
      case Field::CPPTYPE_INT32:
        return access.SetInt32(message, field, changed(access.GetInt32(*message, field)));
      case Field::CPPTYPE_INT64:
        return access.SetInt64(message, field, changed(access.GetInt64(*message, field)));
      case Field::CPPTYPE_FLOAT:
        return access.SetFloat(message, field, changed(access.GetFloat(*message, field)));
      case Field::CPPTYPE_STRING:
        return access.SetString(message, field, changed(access.GetString(*message, field)));
      case Field::CPPTYPE_MESSAGE: return void(access.MutableMessage(message, field));
      default: return access.ClearField(message, field);
    }
  }

  template <class T>
  void change_entry(Place place) {
    const auto list =
        place.message->GetReflection()->GetMutableRepeatedFieldRef<T>(place.message, place.field);
    if (list.empty() || dice_.one_in(4)) return list.Add(changed(T{}));
    const int index = dice_.below(list.size());
    list.Set(index, changed(list.Get(index)));
  }

  void change_list(Place place) {
    const auto [message, field] = place;
    const auto& access = *message->GetReflection();
    const int size = access.FieldSize(*message, field);
    if (size > 0 && dice_.one_in(4)) {
      access.SwapElements(message, field, dice_.below(size), size - 1);
      if (dice_.one_in(2)) access.RemoveLast(message, field);
      return;
    }
    switch (field->cpp_type()) {
      case Field::CPPTYPE_INT64: return change_entry<int64_t>(place);
      case Field::CPPTYPE_FLOAT: return change_entry<float>(place);
      case Field::CPPTYPE_STRING: return change_entry<std::string>(place);
      case Field::CPPTYPE_MESSAGE: {
        Message& added = *access.AddMessage(message, field);
        if (size > 0) added.CopyFrom(access.GetRepeatedMessage(*message, field, dice_.below(size)));
        return;
      }
      default: return access.ClearField(message, field);
    }
  }

  Dice& dice_;
  std::vector<Place> places_;
  std::vector<std::string> texts_{""};
};

}  // namespace nbla::fuzz
