//! ggml's objects, laid out word by word for the ggml that loaded us.

use super::vtables::{BufferPtr, BufferTypePtr, BufferTypeVtable, BufferVtable, DevicePtr, RegistryPtr};
use super::{buffer, device, host_buffer};
use crate::backend::{self, Device};
use crate::error::{Error, Result};
use crate::ggml::raw::BufferInterface;
use crate::ggml::{Generation, Ggml};
use std::ffi::{CString, c_int};
use std::sync::LazyLock;

/// The words of an object that lives as long as the process.
pub(super) struct Object(&'static [usize]);

impl Object {
    pub fn new(parts: &[&[usize]]) -> Self {
        Self(parts.concat().leak())
    }

    pub fn pointer<T>(&self) -> *mut T {
        self.0.as_ptr().cast_mut().cast()
    }

    fn address(&self) -> usize {
        self.0.as_ptr() as usize
    }
}

/// A device with its ggml objects and their strings.
pub struct Entry {
    pub device: &'static Device,
    pub name: CString,
    pub description: CString,
    pub pci_address: Option<CString>,
    object: Object,
    buffer_type: Object,
    host_buffer_type: Object,
}

impl Entry {
    /// After its vtable, each object has its parent and its context.
    fn new(device: &'static Device, registry: &Object, generation: Generation) -> Self {
        let object = Object::new(&[&device::VTABLE.words(generation), &[registry.address(), device.index]]);
        let buffer_type =
            |vtable: &BufferTypeVtable| Object::new(&[&vtable.words(generation), &[object.address(), device.index]]);
        let text = |text: &str| CString::new(text).unwrap_or_default();
        Self {
            device,
            name: text(&format!("SYCL{}", device.index)),
            description: text(&device.info().name),
            pci_address: device.info().pci_address.as_deref().map(text),
            buffer_type: buffer_type(&buffer::TYPE_VTABLE),
            host_buffer_type: buffer_type(&host_buffer::TYPE_VTABLE),
            object,
        }
    }

    pub fn object(&self) -> DevicePtr {
        self.object.pointer()
    }

    pub fn buffer_type(&self) -> BufferTypePtr {
        self.buffer_type.pointer()
    }

    pub fn host_buffer_type(&self) -> BufferTypePtr {
        self.host_buffer_type.pointer()
    }
}

/// What follows the vtable in a `ggml_backend_buffer`.
#[repr(C)]
pub struct BufferFields<T> {
    pub buft: BufferTypePtr,
    pub context: *mut T,
}

pub struct Objects {
    pub ggml: &'static Ggml,
    pub entries: Vec<Entry>,
    registry: Object,
}

pub fn objects() -> Result<&'static Objects> {
    static OBJECTS: LazyLock<Result<Objects>> = LazyLock::new(|| Ggml::get().map(Objects::new));
    OBJECTS.as_ref().map_err(Error::clone)
}

impl Objects {
    fn new(ggml: &'static Ggml) -> Self {
        let generation = ggml.generation;
        let registry = Object::new(&[&[generation.api_version()], &device::REGISTRY_VTABLE.words(generation), &[0]]);
        let entries: Vec<_> =
            backend::devices().iter().map(|device| Entry::new(device, &registry, generation)).collect();
        if !entries.is_empty() {
            backend::log_settings();
            backend::log_device_table();
        }
        Self { ggml, entries, registry }
    }

    pub fn registry(&self) -> RegistryPtr {
        self.registry.pointer()
    }

    pub fn by_index(&self, index: c_int) -> Result<&Entry> {
        let entry = usize::try_from(index).ok().and_then(|index| self.entries.get(index));
        entry.ok_or_else(|| Error::Invalid(format!("there is no device {index}, only {} devices", self.entries.len())))
    }

    fn find(&self, owns: impl Fn(&Entry) -> bool) -> Result<&Entry> {
        self.entries.iter().find(|entry| owns(entry)).ok_or_else(|| Error::Invalid("the object is not ours".into()))
    }

    pub fn by_device(&self, device: DevicePtr) -> Result<&Entry> {
        self.find(|entry| entry.object() == device)
    }

    pub fn by_buffer_type(&self, buft: BufferTypePtr) -> Result<&Entry> {
        self.find(|entry| entry.buffer_type() == buft || entry.host_buffer_type() == buft)
    }

    /// # Safety
    /// `buffer` must be a live buffer of this ggml, ours or not.
    pub unsafe fn buffer_fields<T>(&self, buffer: BufferPtr) -> BufferFields<T> {
        // SAFETY: the vtable's length was measured on this ggml.
        unsafe { buffer.cast::<usize>().add(self.ggml.generation.slots().buffer).cast::<BufferFields<T>>().read() }
    }

    /// Hands `context` to a new buffer, which ggml owns.
    pub fn new_buffer<T>(&self, buft: BufferTypePtr, vtable: &BufferVtable, context: T, size: usize) -> BufferPtr {
        let words = vtable.words(self.ggml.generation);
        let mut interface = BufferInterface([0; _]);
        interface.0[..words.len()].copy_from_slice(&words);
        // SAFETY: the function only stores its arguments.
        unsafe { (self.ggml.buffer_init)(buft, interface, Box::into_raw(Box::new(context)).cast(), size) }
    }
}
