#include "extension/mailbox.h"

#include <nanobind/stl/set.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "extension/bindings.h"
#include "support/error.h"

namespace treadle::python {

Mailbox::Mailbox() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (descriptor_ < 0) fail("cannot open a descriptor to wait on: ", std::strerror(errno));
}

Mailbox::~Mailbox() { close(descriptor_); }

void Mailbox::post(uint64_t key) {
  const std::lock_guard lock(mutex_);
  if (keys_.empty()) eventfd_write(descriptor_, 1);
  keys_.insert(key);
}

std::set<uint64_t> Mailbox::take() {
  const std::lock_guard lock(mutex_);
  eventfd_t ignored = 0;
  eventfd_read(descriptor_, &ignored);
  return std::exchange(keys_, {});
}

void bind_mailbox(nb::module_& module) {
  nb::class_<SharedMailbox>(module, "Mailbox")
      .def(nb::init<>())
      .def("fileno", [](const SharedMailbox& self) { return self.mailbox->descriptor(); })
      .def("take", [](const SharedMailbox& self) { return self.mailbox->take(); });
}

}  // namespace treadle::python
